version: 1
summary: Grade-school word problems
source: Cobbe et al. 2021, "Training Verifiers to Solve Math Word Problems"
protocol: >-
  The prompts of lm-eval's gsm8k, with its 5 worked examples from the training set. The output's final number is
  compared with the right one as a number.
dataset:
  task: generation
  hub: {name: openai/gsm8k, config: main, split: test}
  prompt: "Question: {question}\nAnswer:"
  target: answer
  few_shot: {count: 5, split: train, order: lm-eval}
  max_new_tokens: 512
  stop: ["Question:"]
  metrics: [numeric_match]
