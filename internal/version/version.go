// Package version tells which release of coordd is running.
package version

import "runtime/debug"

const module = "github.com/coordd/coordd"

// Version is set by release builds, with
// -ldflags "-X github.com/coordd/coordd/internal/version.Version=v1.2.3".
var Version string

// String returns Version, or else what the Go toolchain recorded for coordd's
// module, also inside another program, or else "devel".
func String() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}
