"""What lets a job outgrow memory, outlive its process and spread over a cluster."""
