package client

import (
	"net/url"
	"slices"
	"testing"
)

// An address that is taken must be the host of the URLs that are made of it.
func FuzzAddresses(f *testing.F) {
	f.Add(" http://localhost:7400/ ,[::1]:1,,localhost:7400")
	f.Add("u@localhost:1")
	f.Add("\x00:1")
	f.Fuzz(func(t *testing.T, list string) {
		addrs, err := ParseAddrs(list)
		if err != nil {
			return
		}
		if again, err := ParseAddrs(addrs...); err != nil || !slices.Equal(again, addrs) {
			t.Fatalf("%q became %q, %v", addrs, again, err)
		}
		for _, addr := range addrs {
			if u, err := url.Parse("http://" + addr + "/call"); err != nil || u.Host != addr || u.Path != "/call" {
				t.Fatalf("%q makes the URL %v, %v", addr, u, err)
			}
		}
	})
}
