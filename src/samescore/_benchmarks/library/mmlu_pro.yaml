version: 1
summary: Harder exam questions in 14 subjects, with up to ten options
source: Wang et al. 2024, "MMLU-Pro"
protocol: The paper's 5 worked examples from the same subject. The model reasons in writing, and names a letter.
subjects: category
dataset:
  task: generation
  hub: {name: TIGER-Lab/MMLU-Pro, split: test}
  process: samescore._benchmarks.rows:mmlu_pro
  system: >-
    The following are multiple choice questions (with answers) about {{ category }}. Think step by step and then
    finish your answer with "the answer is (X)" where X is the correct letter choice.
  template: |-
    Question:
    {{ question }}
    Options:
    {% for each in options %}{{ 'ABCDEFGHIJ'[loop.index0] }}. {{ each.strip() }}
    {% endfor %}Answer: Let's think step by step.
  target: answer
  few_shot: {count: 5, split: validation, order: first, same: category, target: solution}
  max_new_tokens: 2048
  stop: ["\nQuestion:"]
  metrics: [choice_match]
  by: [category]
