// Package crashpoint lets a test kill a process at an exact step.
//
// In a binary built with the tag "crashpoints", COORDD_CRASHPOINT=NAME[:N][,NAME[:N]...] makes the
// process send itself SIGKILL when it passes At(NAME) for the Nth time (the first by default).
// Other builds contain none of this.
package crashpoint
