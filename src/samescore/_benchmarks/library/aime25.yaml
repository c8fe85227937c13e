version: 1
summary: The 30 problems of the 2025 American Invitational Mathematics Examination
source: The Mathematical Association of America, 2025
protocol: >-
  No examples. The last boxed answer is compared with the right one by math-verify. One problem is 3.3 points, so
  sample several outputs, as in --temperature 0.6 --repeats 16.
dataset:
  task: generation
  hub: {name: math-ai/aime25, split: test}
  prompt: "Problem: {problem}\nSolve it step by step, and put the final answer in \\boxed{{}}.\nSolution:"
  target: answer
  max_new_tokens: 30000
  stop: ["\nProblem:"]
  metrics: [math_match]
