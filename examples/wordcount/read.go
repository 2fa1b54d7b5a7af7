package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/time/rate"

	"github.com/coordd/coordd/worker"
)

// listFiles makes each file a split.
func listFiles(context.Context) ([]worker.Split, error) {
	root, err := filepath.EvalSymlinks(*input)
	if err != nil {
		return nil, err
	}
	var splits []worker.Split
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			splits = append(splits, worker.Split{ID: path})
		}
		return err
	})
	return splits, err
}

// readWords emits the words of each line, with the offset of the next line as the position.
func readWords(ctx context.Context, r *worker.Reader[string]) error {
	file, err := os.Open(r.Split.ID)
	if err != nil {
		return err
	}
	defer file.Close()
	offset, _ := binary.Varint(r.Start) // 0 at the beginning
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return err
	}

	lines, wait := bufio.NewReader(file), throttle(*lineRate)
	var words []string
	var position []byte
	for {
		line, err := lines.ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if line == "" {
			return nil
		}
		if err := wait(ctx); err != nil {
			return err
		}
		offset += int64(len(line))
		position = binary.AppendVarint(position[:0], offset)
		words = slices.AppendSeq(words[:0], strings.FieldsSeq(line))
		if err := r.Emit(ctx, position, words...); err != nil {
			return err
		}
	}
}

// throttle returns a function that returns at most perSecond times a second.
func throttle(perSecond float64) func(context.Context) error {
	if perSecond <= 0 {
		return func(context.Context) error { return nil }
	}
	return rate.NewLimiter(rate.Limit(perSecond), 1+int(perSecond/100)).Wait
}
