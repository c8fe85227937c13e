version: 1
summary: Answers that are spans of a Wikipedia passage
source: Rajpurkar et al. 2016, "SQuAD", version 1.1
protocol: >-
  The GPT-3 paper's prompt, without examples. The first line of the output is compared with each reference, after
  SQuAD's normalisation.
dataset:
  task: generation
  hub: {name: rajpurkar/squad, config: plain_text, split: validation}
  prompt: "Title: {title}\n\nBackground: {context}\n\nQuestion: {question}\n\nAnswer:"
  target: answers.text
  few_shot: {count: 0, split: train}
  max_new_tokens: 64
  stop: ["\n"]
  metrics: [exact_match(normalized=True), token_f1]
  cluster: title
