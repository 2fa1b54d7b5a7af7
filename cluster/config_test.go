package cluster

import (
	"strings"
	"testing"
)

func TestNamesAndHostsHaveALongestLength(t *testing.T) {
	for extra, refused := range []bool{false, true} {
		err := (&Config{ID: strings.Repeat("n", 63+extra)}).complete() // It has no directory either.
		if strings.Contains(err.Error(), "node name") != refused {
			t.Errorf("a name of %d letters: %v", 63+extra, err)
		}
		if err := checkAddress(strings.Repeat("h", 253+extra) + ":7400"); (err != nil) != refused {
			t.Errorf("a host of %d letters: %v", 253+extra, err)
		}
	}
}
