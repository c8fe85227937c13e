version: 1
summary: Reading comprehension from high-school English exams
source: Lai et al. 2017, "RACE"
protocol: >-
  lm-eval's race. Each passage's last question is scored by the likelihood of its options, after the passage's
  other questions with their answers.
dataset:
  task: multiple_choice
  hub: {name: EleutherAI/race, config: high, split: test}
  process: samescore._benchmarks.rows:race
  prompt: "{prompt}"
  choices: options
  target: answer
  target_is: letter
  few_shot: {count: 0, order: lm-eval}
  metrics: [accuracy]
