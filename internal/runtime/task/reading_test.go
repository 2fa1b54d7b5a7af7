package task

import (
	"errors"
	"testing"
)

func TestAnErrorsFirstLineLeadsAndItsPlaceFollows(t *testing.T) {
	cause := Fatal(errors.New("the command failed\nits last words"))
	err := placedError{cause, `split "a"`}
	if got := err.Error(); got != "the command failed, in split \"a\"\nits last words" || !IsFatal(err) {
		t.Errorf("the error is %q", got)
	}
}
