version: 1
summary: Perplexity on Wikipedia articles
source: Merity et al. 2017, "Pointer Sentinel Mixture Models"
protocol: >-
  lm-eval's wikitext. Each article is detokenised and scored in windows that do not overlap. Words and bytes are
  counted in the original text.
rolling: true
dataset:
  task: perplexity
  hub: {name: EleutherAI/wikitext_document_level, config: wikitext-2-raw-v1, split: test}
  process: samescore._benchmarks.rows:wikitext
  input: text
  target: page
  metrics: [word_perplexity, byte_perplexity, bits_per_byte, perplexity]
