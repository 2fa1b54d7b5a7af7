package cli

import (
	"fmt"
	"math/big"
	"strings"
	"testing"
)

// A size is exact, and one that is too large never comes out as a small one.
func FuzzSizes(f *testing.F) {
	f.Add(uint64(64), uint8(1), "1.5 MB")
	f.Add(uint64(1<<40), uint8(3), "-1K")
	f.Fuzz(func(t *testing.T, n uint64, unit uint8, noise string) {
		unit %= 4
		text := fmt.Sprint(n) + [...]string{"", "K", "m", "G"}[unit]
		want := new(big.Int).Lsh(new(big.Int).SetUint64(n), 10*uint(unit))
		var size byteSize
		err := size.Set(text)
		if want.BitLen() <= 53 && (err != nil || int64(size) != want.Int64()) ||
			want.BitLen() > 53 && err == nil && size < 1<<53 {
			t.Fatalf("%s is %d, %v", text, size, err)
		}
		if size.Set(noise) == nil && size < 0 && !strings.HasPrefix(noise, "-") {
			t.Fatalf("%q is %d", noise, size)
		}
	})
}

func FuzzParallelism(f *testing.F) {
	f.Add("pipe=8", "count=4294967295")
	f.Add("a=1", "a=2")
	f.Fuzz(func(t *testing.T, first, second string) {
		args := []string{first, second}
		all, err := parseParallelism(args)
		if err != nil {
			return
		}
		for i, p := range all {
			number, named := strings.CutPrefix(args[i], p.Operator+"=")
			if !named || strings.TrimLeft(number, "0") != fmt.Sprint(p.Subtasks) || all[0].Operator == all[1].Operator {
				t.Fatalf("%q became %v", args, all)
			}
		}
	})
}
