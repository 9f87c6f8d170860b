"""Stage 5: deal the records into stratified folds. It works on arrays alone."""
