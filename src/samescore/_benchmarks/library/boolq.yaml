version: 1
summary: Yes-or-no questions about a passage
source: Clark et al. 2019, "BoolQ", as it is in SuperGLUE
protocol: lm-eval's boolq. The likelihood of no and of yes, without examples.
dataset:
  task: multiple_choice
  hub: {name: aps/super_glue, config: boolq, split: validation}
  prompt: "{passage}\nQuestion: {question}?\nAnswer:"
  choices: {texts: ["no", "yes"]}
  target: label
  target_is: index
  few_shot: {count: 0, split: train, order: lm-eval}
  metrics: [accuracy]
