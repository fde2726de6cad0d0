"""GPT-2 as the hub has it: its weights, and its tokenizer."""
