version: 1
summary: Exam questions in 57 subjects
source: Hendrycks et al. 2021, "Measuring Massive Multitask Language Understanding"
protocol: >-
  lm-eval's mmlu with the paper's 5 examples from the same subject. The likelihood of each letter. lm-eval itself
  gives no examples unless it is asked to.
subjects: subject
dataset:
  task: multiple_choice
  hub: {name: cais/mmlu, config: all, split: test}
  system: "The following are multiple choice questions (with answers) about {{ subject.replace('_', ' ') }}."
  template: "{{ question.strip() }}\n{% for each in choices %}{{ 'ABCD'[loop.index0] }}. {{ each }}\n{% endfor %}Answer:"
  choices: {texts: [A, B, C, D]}
  target: answer
  target_is: index
  few_shot: {count: 5, split: dev, order: first, same: subject}
  metrics: [accuracy]
  by: [subject]
