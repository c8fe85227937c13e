version: 1
summary: Which of two words fills a gap in a sentence
source: Sakaguchi et al. 2020, "WinoGrande"
protocol: lm-eval's winogrande. The likelihood of the rest of the sentence after each option, without examples.
dataset:
  task: multiple_choice
  hub: {name: allenai/winogrande, config: winogrande_xl, split: validation}
  process: samescore._benchmarks.rows:winogrande
  prompt: "{before}"
  choices: [option1, option2]
  continuation: after
  target: answer
  target_is: number
  few_shot: {count: 0, split: train, order: lm-eval}
  metrics: [accuracy]
