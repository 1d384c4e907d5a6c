"""Reading files as people save them, in bounded memory, with nothing skipped or retyped."""
