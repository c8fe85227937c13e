# Three models on forty film reviews, asked in four ways:
#   samescore run examples/suite.yaml --out runs/suite

models:
  words: {path: "word_list.py:sentiment", gpus: 0}
  distilbert: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  smol: HuggingFaceTB/SmolLM2-135M-Instruct

datasets:
  classified:
    task: classification
    data: reviews.tsv
    input: review
    target: label
    metrics: [accuracy, mcc]
    models: [words, distilbert]

  chosen:
    task: multiple_choice
    data: reviews.tsv
    prompt: "Review: {review}\nThis review is"
    choices: {texts: [negative, positive]}
    target: label
    few_shot: 2
    models: smol

  written:
    task: generation
    data: reviews.tsv
    prompt: "Is this review positive or negative? {review}"
    target: label
    few_shot: 2
    max_new_tokens: 12
    extract: positive|negative
    metrics: accuracy
    models: smol

  read:
    task: perplexity
    data: reviews.tsv
    input: review
    models: smol

groups:
  prompted: [chosen, written]
