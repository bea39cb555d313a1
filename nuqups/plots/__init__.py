"""What a person looks at: progress, figures and tables."""
