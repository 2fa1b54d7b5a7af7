//go:build !crashpoints

package crashpoint

// At marks a named point. In this build it does nothing.
func At(string) {}
