"""What samescore writes and finds again: the codec, the batch cache, hashes and atomic writes."""
