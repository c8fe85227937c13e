import samescore as ss


def repeat(batch):
    return batch["prompt"]


class Length(ss.Scorer):
    gpus = 0

    def load(self, device):
        pass

    def score(self, prediction, target, inputs):
        return [len(text) / 10 for text in prediction]
