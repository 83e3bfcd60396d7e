"""Language models, under the names that `onnxruntime_genai` has."""
