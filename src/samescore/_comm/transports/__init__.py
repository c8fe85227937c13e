"""One module for each way in which bytes can travel. None imports its library until it is used."""
