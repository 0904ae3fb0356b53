"""What is needed only to open the models that earlier releases stored."""
