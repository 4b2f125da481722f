"""What every layer needs: errors, messages, memory checks and safe files."""
