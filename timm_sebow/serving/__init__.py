"""What can be done with any trained model: predict, evaluate, explain, deploy, export and publish."""
