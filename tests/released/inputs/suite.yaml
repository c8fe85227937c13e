models:
  words: {path: "own.py:sentiment", gpus: 0}
  optimist: {path: "own.py:optimist", gpus: 0}
  chooser: {path: "own.py:chooser", gpus: 0}
  writer: {path: "own.py:writer", gpus: 0}
  reader: {path: "own.py:reader", gpus: 0}

datasets:
  classified:
    task: classification
    data: reviews.tsv
    input: review
    target: label
    metrics: [accuracy, mcc]
    models: [words, optimist]
  chosen:
    task: multiple_choice
    data: reviews.tsv
    prompt: "Review: {review}\nThis review is"
    choices: {texts: [negative, positive]}
    target: label
    few_shot: 2
    models: chooser
  written:
    task: generation
    data: reviews.tsv
    prompt: "Is this review positive or negative? {review}"
    target: label
    few_shot: 2
    extract: positive|negative
    metrics: accuracy
    models: writer
  read:
    task: perplexity
    data: reviews.tsv
    input: review
    models: reader
