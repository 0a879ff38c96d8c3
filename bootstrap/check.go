package bootstrap

import (
	"errors"

	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/internal/fault"
)

// CheckResult is the verdict on a cluster file.
type CheckResult struct {
	Valid    bool           `json:"valid"`
	Errors   []spec.Problem `json:"errors"`
	Warnings []spec.Problem `json:"warnings"`
}

// Check validates a cluster file, offline. Its error is the file's faults, or why it can't be read.
func Check(path string) (CheckResult, error) {
	_, warnings, err := spec.Load(path)
	result := CheckResult{Valid: err == nil, Errors: []spec.Problem{}, Warnings: append([]spec.Problem{}, warnings...)}
	if problems := (spec.Problems{}); errors.As(err, &problems) {
		result.Errors = problems
	} else if err != nil {
		result.Errors = append(result.Errors, spec.Problem{File: path, Message: err.Error(), Hint: fault.Hint(err)})
	}
	return result, fault.Usage(err)
}
