version: 1
summary: Physical common sense
source: Bisk et al. 2020, "PIQA"
protocol: lm-eval's piqa. The likelihood of each solution, without examples.
dataset:
  task: multiple_choice
  hub: {name: baber/piqa, split: validation}
  prompt: "Question: {goal}\nAnswer:"
  choices: [sol1, sol2]
  target: label
  target_is: index
  few_shot: {count: 0, split: train, order: lm-eval}
