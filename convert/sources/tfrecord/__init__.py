"""The TFRecord format: its framing, its compression, and the messages inside."""
