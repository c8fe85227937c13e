version: 1
summary: Python functions from their docstrings
source: Chen et al. 2021, "Evaluating Large Language Models Trained on Code"
protocol: >-
  The prompt is the function's head. An indented continuation ends at the paper's stop strings, and any other reply is
  searched whole for its code, so that chat models are graded fairly. The tests run in a sandbox; pass --allow-code.
dataset:
  task: generation
  hub: {name: openai/openai_humaneval, split: test}
  process: samescore._benchmarks.rows:humaneval
  prompt: "{prompt}"
  target: tests
  few_shot: {count: 0, target: canonical_solution}
  answer_separator: ""
  max_new_tokens: 512
  extract: '(?s)\A\n*[ \t].*?(?=\n(?:class|def|#|if|print|```))|.+'
  metrics: [code_tests(prefix=prompt)]
