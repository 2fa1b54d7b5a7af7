package postgres

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/coordd/coordd/worker"
)

// checkSeek refuses a position that the source could not have given. A field that is left out would otherwise mean
// the beginning, and the tables would be read again. Whether the slot still has the position shows only when it is read.
func (s *source) checkSeek(split worker.Split, to []byte) error {
	const advice = "change the position that `coordd split list` gives"
	var p plan
	if err := json.Unmarshal(split.Data, &p); err != nil {
		return fmt.Errorf("read the source's plan: %w", err)
	}
	at, decoder := position{Table: -1}, json.NewDecoder(bytes.NewReader(to))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&at); {
	case err != nil || !json.Valid(to):
		return fmt.Errorf("%.200q is not a position of the PostgreSQL source; %s", to, advice)
	case at.Table < 0 || at.Table > len(p.Tables):
		return fmt.Errorf(`the position needs a "table" from 0 to %d; %s`, len(p.Tables), advice)
	case s.streams && (at.Slot == "" || at.LSN == 0):
		return errors.New(`the position needs a "slot" and an "lsn"; ` + advice)
	}
	return nil
}
