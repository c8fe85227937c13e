version: 1
summary: The 30 problems of the 2024 American Invitational Mathematics Examination
source: The Mathematical Association of America, 2024
protocol: >-
  No examples. The last boxed answer is compared with the right one by math-verify. One problem is 3.3 points, so
  sample several outputs, as in --temperature 0.6 --repeats 16.
dataset:
  task: generation
  hub: {name: Maxwell-Jia/AIME_2024, split: train}
  prompt: "Problem: {Problem}\nSolve it step by step, and put the final answer in \\boxed{{}}.\nSolution:"
  target: Answer
  max_new_tokens: 30000
  stop: ["\nProblem:"]
  metrics: [math_match]
