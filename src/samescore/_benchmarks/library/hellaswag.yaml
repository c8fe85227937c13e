version: 1
summary: The likeliest ending of an everyday scene
source: Zellers et al. 2019, "HellaSwag"
protocol: lm-eval's hellaswag. The likelihood of each ending, without examples. Papers quote accuracy_norm.
dataset:
  task: multiple_choice
  hub: {name: Rowan/hellaswag, split: validation}
  process: samescore._benchmarks.rows:hellaswag
  prompt: "{context}"
  choices: endings
  target: label
  target_is: index
  few_shot: {count: 0, split: train, order: lm-eval}
