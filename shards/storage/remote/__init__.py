"""Storage at gs://, s3:// and https://, through obstore."""
