package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// mutant is one bug: in file, the only occurrence of good becomes bad.
type mutant struct {
	name, bug string
	file      string
	good, bad string
	// tests is the -run pattern for the file's package, or for testedIn if that is set.
	tests, testedIn string
}

func (m mutant) pkg() string {
	if m.testedIn != "" {
		return "./" + m.testedIn
	}
	return "./" + path.Dir(m.file)
}

// simulated reports whether the simulator runs the mutated code.
func (m mutant) simulated() bool {
	return slices.Contains([]string{"fsm", "internal/node/job", "coordinator"}, path.Dir(m.file))
}

// source returns the file with the bug in it.
func (m mutant) source(root string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(root, m.file))
	if err != nil {
		return nil, err
	}
	if n := strings.Count(string(data), m.good); n != 1 {
		return nil, fmt.Errorf(
			"%s has %d places with %q, and needs one; fit the mutant in internal/testing/mutants/bugs_*.go to the code",
			m.file, n, m.good)
	}
	return []byte(strings.Replace(string(data), m.good, m.bad, 1)), nil
}

// overlay writes the mutated file to dir, and returns the path for go's -overlay flag.
func (m mutant) overlay(root, dir string) (string, error) {
	source, err := m.source(root)
	if err != nil {
		return "", err
	}
	mutated, overlay := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json")
	// go resolves the relative name against its own working directory, however that is spelled.
	_, name := moduleOf(m.file)
	index, err := json.Marshal(map[string]any{"Replace": map[string]string{name: mutated}})
	if err != nil {
		return "", err
	}
	return overlay, errors.Join(os.WriteFile(mutated, source, 0o600), os.WriteFile(overlay, index, 0o600))
}
