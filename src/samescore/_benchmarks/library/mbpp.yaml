version: 1
summary: Short Python programs from a sentence and three tests
source: Austin et al. 2021, "Program Synthesis with Large Language Models"
protocol: The paper's prompt and its 3 examples, on its 500 test problems. The tests run in a sandbox; pass --allow-code.
dataset:
  task: generation
  hub: {name: google-research-datasets/mbpp, config: full, split: test}
  process: samescore._benchmarks.rows:mbpp
  prompt: "You are an expert Python programmer, and here is your task: {text} Your code should pass these tests:\n\n{test_list}\n[BEGIN]\n"
  target: tests
  few_shot: {count: 3, split: prompt, order: first, target: solution}
  answer_separator: ""
  max_new_tokens: 512
  stop: ["[DONE]"]
  metrics: [code_tests]
