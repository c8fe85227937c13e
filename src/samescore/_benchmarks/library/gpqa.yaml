version: 1
summary: Graduate-level questions in biology, chemistry and physics
source: Rein et al. 2023, "GPQA". The data is gated, so accept its terms on the hub and run `hf auth login`.
protocol: >-
  No examples. The options are in a fixed pseudo-random order. The model reasons in writing, and names a letter.
  The bare name is the diamond set. For the likelihood of each letter, use lm-eval:gpqa_diamond_zeroshot.
dataset:
  task: generation
  hub: {name: Idavidrein/gpqa, split: train}
  process: samescore._benchmarks.rows:gpqa
  template: |-
    Question: {{ question }}
    {% for each in options %}({{ 'ABCD'[loop.index0] }}) {{ each }}
    {% endfor %}Think step by step, and end with "The answer is (X)", where X is the letter of the right option.
    Answer:
  target: answer
  max_new_tokens: 4096
  stop: ["\nQuestion:"]
  metrics: [choice_match(letters=ABCD)]
parts:
  diamond: {hub: {config: gpqa_diamond}}
  main: {hub: {config: gpqa_main}}
  extended: {hub: {config: gpqa_extended}}
usual_parts: [diamond]
