"""The metric contract, and the accumulator and state behind it. Nothing here talks to another rank."""
