version: 1
summary: Sentence and sentence-pair tasks, for fine-tuned classifiers
source: Wang et al. 2019, "GLUE"
protocol: The validation set, with each task's customary metrics. Classes are matched by name where the model has them.
dataset:
  task: classification
  hub: {name: nyu-mll/glue, split: validation}
  target: label
parts:
  cola: {hub: {config: cola}, input: sentence, metrics: [mcc]}
  sst2: {hub: {config: sst2}, input: sentence}
  mrpc: {hub: {config: mrpc}, input: [sentence1, sentence2], metrics: [accuracy, f1(average=binary)]}
  qqp: {hub: {config: qqp}, input: [question1, question2], metrics: [accuracy, f1(average=binary)]}
  stsb: {hub: {config: stsb}, task: regression, input: [sentence1, sentence2], metrics: [pearson, spearman]}
  mnli: {hub: {config: mnli, split: validation_matched}, input: [premise, hypothesis]}
  mnli_mismatched: {hub: {config: mnli, split: validation_mismatched}, input: [premise, hypothesis]}
  qnli: {hub: {config: qnli}, input: [question, sentence]}
  rte: {hub: {config: rte}, input: [sentence1, sentence2]}
  wnli: {hub: {config: wnli}, input: [sentence1, sentence2]}
