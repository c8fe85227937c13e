version: 1
summary: Competition mathematics, 500 problems of MATH
source: Hendrycks et al. 2021, "Measuring Mathematical Problem Solving"; the subset of Lightman et al. 2023
protocol: No examples. The last boxed answer is compared with the right one by math-verify.
dataset:
  task: generation
  hub: {name: HuggingFaceH4/MATH-500, split: test}
  prompt: "Problem: {problem}\nSolve it step by step, and put the final answer in \\boxed{{}}.\nSolution:"
  target: answer
  few_shot: {count: 0, target: solution}
  max_new_tokens: 4096
  stop: ["\nProblem:"]
  metrics: [math_match]
  by: [subject]
