"""What an operator is, whoever runs it: its operands, layouts and shapes."""
