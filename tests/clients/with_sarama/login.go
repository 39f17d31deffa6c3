package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"hash"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/Shopify/sarama"
)

func signIn(config *sarama.Config) {
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(must(os.ReadFile(os.Getenv("CA_FILE"))))
	config.Net.TLS.Enable, config.Net.TLS.Config = true, &tls.Config{RootCAs: authorities}

	sasl := &config.Net.SASL
	sasl.Enable, sasl.User, sasl.Password = true, os.Getenv("SASL_USER"), os.Getenv("SASL_PASSWORD")
	sasl.Mechanism = sarama.SASLMechanism(os.Getenv("SASL_MECHANISM"))
	digest := sha256.New
	if sasl.Mechanism == sarama.SASLTypeSCRAMSHA512 {
		digest = sha512.New
	}
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scram{digest: digest} }
}

// Sarama carries SCRAM's messages, and leaves it to its user to compute them.
type scram struct {
	digest                 func() hash.Hash
	password, first, final string
	done                   bool
}

func (s *scram) Begin(user, password, _ string) error {
	s.password, s.first = password, "n="+user+",r="+strconv.FormatInt(time.Now().UnixNano(), 36)
	return nil
}

func (s *scram) Step(challenge string) (string, error) {
	switch {
	case challenge == "":
		return "n,," + s.first, nil
	case s.final == "":
		return s.prove(challenge), nil
	case challenge != s.final:
		return "", errors.New("the node does not know the password")
	}
	s.done = true
	return "", nil
}

func (s *scram) Done() bool { return s.done }

func (s *scram) prove(challenge string) string {
	fields, encoding := strings.Split(challenge, ","), base64.StdEncoding
	nonce, salt, iterations := fields[0], must(encoding.DecodeString(fields[1][2:])), must(strconv.Atoi(fields[2][2:]))
	link, salted := append(salt, 0, 0, 0, 1), make([]byte, s.digest().Size())
	for ; iterations > 0; iterations-- {
		link = s.sign([]byte(s.password), string(link))
		salted = xor(salted, link)
	}
	reply := "c=biws," + nonce
	transcript := s.first + "," + challenge + "," + reply
	s.final = "v=" + encoding.EncodeToString(s.sign(s.sign(salted, "Server Key"), transcript))
	key, stored := s.sign(salted, "Client Key"), s.digest()
	stored.Write(key)
	return reply + ",p=" + encoding.EncodeToString(xor(key, s.sign(stored.Sum(nil), transcript)))
}

func (s *scram) sign(key []byte, text string) []byte {
	mac := hmac.New(s.digest, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func xor(into, other []byte) []byte {
	for index := range into {
		into[index] ^= other[index]
	}
	return into
}
