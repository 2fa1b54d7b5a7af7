// Package compat holds what releases stored and promised, and tests that it still holds.
//
// testdata/vN.zip is a data directory, the cluster's storage and a savepoint in format version N, with jobs that are
// half done. From version 2 on it also has a backup, and testdata/pipe-vN.zip has runs of coordd pipe that were killed.
// Never change or remove the fixture of a released format. When a format gains a version, add its fixtures with
//
//	go test ./internal/testing/compat -run TestWriteFixture -write testdata/vN.zip
//	go test ./internal/testing/compat -run TestWritePipeFixture -write testdata/pipe-vN.zip
//
// What connectors store is pinned beside their code, in files named stored_test.go, and what Python jobs store in
// python/tests/test_stored.py.
//
// The other files in testdata are the baselines of `make check-api`. `make baselines` renews them, which is right
// only once that check has passed.
package compat
