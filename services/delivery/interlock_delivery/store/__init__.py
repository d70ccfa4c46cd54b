"""The storage of deliveries and their transcripts."""
