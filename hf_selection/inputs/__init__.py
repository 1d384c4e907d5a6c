"""Reading data as people save it, in bounded memory, with nothing skipped or retyped."""
