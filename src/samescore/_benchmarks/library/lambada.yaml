version: 1
summary: The last word of a passage from a novel
source: Paperno et al. 2016, "The LAMBADA dataset", in OpenAI's edition
protocol: >-
  lm-eval's lambada_openai. A word is right if greedy decoding gives all its tokens, and perplexity is that of
  the last word alone. As in lm-eval, an example has two spaces before its last word.
dataset:
  task: cloze
  hub: {name: EleutherAI/lambada_openai, config: default, split: test}
  process: samescore._benchmarks.rows:lambada
  prompt: "{context}"
  target: word
  few_shot: {count: 0, order: lm-eval, target: spaced}
