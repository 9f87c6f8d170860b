"""Reading and writing files, alike in a folder of this machine and in a bucket."""
