package pki

import (
	"reflect"
	"slices"
	"strings"
)

// Differing names the keys of the secrets file for which s has a value, and another than the cluster's.
func (s *Secrets) Differing(cluster *Secrets) (keys []string) {
	// These are records, and no keys that a user gives.
	own := *s
	own.Rotation, own.Retired, own.Dropped, own.Texts = Rotation{}, nil, nil, nil
	given, has := reflect.ValueOf(own), reflect.ValueOf(*cluster)
	for i := range given.NumField() {
		if differs(given.Field(i), has.Field(i)) {
			key, _, _ := strings.Cut(given.Type().Field(i).Tag.Get("yaml"), ",")
			keys = append(keys, key)
		}
	}
	return keys
}

// differs passes over what given leaves out, and over the line ends that an editor may change in PEM.
func differs(given, has reflect.Value) bool {
	switch kind := given.Kind(); {
	case given.IsZero(), kind == reflect.Slice && given.Len() == 0:
		return false
	case !has.IsValid():
		return true
	case kind == reflect.String:
		return !slices.Equal(strings.Fields(given.String()), strings.Fields(has.String()))
	case kind == reflect.Map:
		return slices.ContainsFunc(given.MapKeys(), func(key reflect.Value) bool { return differs(given.MapIndex(key), has.MapIndex(key)) })
	case given.Type() == reflect.TypeFor[CA]():
		return slices.ContainsFunc(reflect.VisibleFields(given.Type()), func(f reflect.StructField) bool {
			return differs(given.FieldByIndex(f.Index), has.FieldByIndex(f.Index))
		})
	}
	return !reflect.DeepEqual(given.Interface(), has.Interface())
}
