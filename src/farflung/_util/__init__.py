"""What every stage needs: errors, checks, arrays, safe files and progress."""
