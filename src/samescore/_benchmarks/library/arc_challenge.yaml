version: 1
summary: School science questions, the challenge set
source: Clark et al. 2018, "Think you have Solved Question Answering? Try ARC"
protocol: lm-eval's arc_challenge. The likelihood of each option's text, without examples.
dataset:
  task: multiple_choice
  hub: {name: allenai/ai2_arc, config: ARC-Challenge, split: test}
  process: samescore._benchmarks.rows:arc
  prompt: "Question: {question}\nAnswer:"
  choices: choices.text
  target: answer
  target_is: index
  few_shot: {count: 0, split: train, order: lm-eval}
