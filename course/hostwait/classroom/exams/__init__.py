"""Creates, prints and reads an exam's papers and answer keys. Start with make_exam.py."""
